// Everything that the add-on asks of OHIF and Cornerstone.
const SEGMENTATION = '1';

export class Viewer {
  constructor(services, extensionManager) {
    this.services = services;
    this.extensionManager = extensionManager;
    this.changedSlices = new Set();
  }

  get libraries() {
    return this.extensionManager
      .getModuleEntry('@ohif/extension-cornerstone.utilityModule.common')
      .exports.getCornerstoneLibraries();
  }

  /** The CT series in the active viewport and its grid, once its volume exists. */
  activeSeries() {
    const { viewportGridService, displaySetService } = this.services;
    const { viewports, activeViewportId } = viewportGridService.getState();
    const uid = viewports.get(activeViewportId)?.displaySetInstanceUIDs?.[0];
    const displaySet = uid && displaySetService.getDisplaySetByUID(uid);
    if (displaySet?.Modality !== 'CT') return null;
    const volume = this.libraries.cornerstone.cache.getVolumes().find((one) => one.volumeId.endsWith(uid));
    if (!volume) return null;
    const [size, spacing, origin, direction] = [volume.dimensions, volume.spacing, volume.origin, volume.direction].map(
      (v) => [...v],
    );
    return { displaySet, volume, view: { series: displaySet.SeriesInstanceUID, size, spacing, origin, direction } };
  }

  /** The plane viewports that show the series being labelled. */
  viewports() {
    const { viewportGridService, cornerstoneViewportService } = this.services;
    return [...viewportGridService.getState().viewports.values()]
      .filter((one) => one.displaySetInstanceUIDs?.[0] === this.shown?.displaySet.displaySetInstanceUID)
      .map((one) => cornerstoneViewportService.getCornerstoneViewport(one.viewportId))
      .filter((viewport) => viewport?.type === 'orthographic' && viewport.getActors().length);
  }

  /** Makes an empty label map over the series. */
  async show(series, structures) {
    const { cornerstone, cornerstoneTools } = this.libraries;
    this.hide();
    const volumeId = `ctlabel-${Date.now()}`;
    this.labelmap = cornerstone.volumeLoader.createAndCacheDerivedLabelmapVolume(series.volume.volumeId, { volumeId });
    this.slices = this.labelmap.imageIds.map((id) => cornerstone.cache.getImage(id).voxelManager.getScalarData());
    const segments = Object.fromEntries(structures.map(({ name }, n) => [n + 1, { segmentIndex: n + 1, label: name }]));
    const representation = { type: 'Labelmap', data: { volumeId, imageIds: this.labelmap.imageIds } };
    cornerstoneTools.segmentation.addSegmentations([
      { segmentationId: SEGMENTATION, representation, config: { label: 'ctlabel', segments } },
    ]);
    this.colours = [[0, 0, 0, 0], ...structures.map(({ colour }) => [...colour, 255])];
    this.shown = series;
    this.attach();
  }

  hide() {
    const { cornerstone, cornerstoneTools } = this.libraries;
    if (cornerstoneTools.segmentation.state.getSegmentation(SEGMENTATION))
      this.services.segmentationService.remove(SEGMENTATION);
    if (this.labelmap && cornerstone.cache.getVolume(this.labelmap.volumeId))
      cornerstone.cache.removeVolumeLoadObject(this.labelmap.volumeId);
    this.shown = this.labelmap = null;
  }

  /** Viewports come and go as the layout changes. */
  attach() {
    const { segmentation } = this.libraries.cornerstoneTools;
    for (const viewport of this.viewports()) {
      if (segmentation.state.getSegmentationRepresentations(viewport.id, { segmentationId: SEGMENTATION }).length)
        continue;
      segmentation.addLabelmapRepresentationToViewport(viewport.id, [
        { segmentationId: SEGMENTATION, config: { colorLUTOrIndex: this.colours } },
      ]);
      this.colours.forEach(
        (colour, value) =>
          value && segmentation.config.color.setSegmentIndexColor(viewport.id, SEGMENTATION, value, colour),
      );
    }
  }

  setOpacity(fillAlpha) {
    const style = { fillAlpha, renderOutline: fillAlpha > 0, outlineWidth: 1 };
    this.services.segmentationService.setStyle({ type: 'Labelmap' }, style);
  }

  draw(labels, edges) {
    const area = this.slices[0].length;
    if (!this.changedSlices.size) requestAnimationFrame(() => this.flush());
    for (let run = 0; run < edges.length; run += 2) {
      for (let voxel = edges[run]; voxel < edges[run + 1];) {
        const k = Math.floor(voxel / area);
        const [slice, stop] = [this.slices[k], Math.min(edges[run + 1], (k + 1) * area)];
        for (; voxel < stop; voxel++) slice[voxel - k * area] = labels.topAt(voxel);
        this.changedSlices.add(k);
      }
    }
  }

  flush() {
    const slices = [...this.changedSlices];
    this.changedSlices.clear();
    if (this.shown)
      this.libraries.cornerstoneTools.segmentation.triggerSegmentationEvents.triggerSegmentationDataModified(
        SEGMENTATION,
        slices,
      );
  }

  jumpTo(pointLps) {
    for (const viewport of this.viewports()) {
      const { focalPoint, position, viewPlaneNormal } = viewport.getCamera();
      const depth = viewPlaneNormal.reduce((sum, part, axis) => sum + part * (pointLps[axis] - focalPoint[axis]), 0);
      const moved = (point) => point.map((part, axis) => part + depth * viewPlaneNormal[axis]);
      viewport.setCamera({ focalPoint: moved(focalPoint), position: moved(position) });
      viewport.render();
    }
  }

  setWindow(level, width) {
    for (const viewport of this.viewports()) {
      viewport.setProperties(
        { voiRange: { lower: level - width / 2, upper: level + width / 2 } },
        this.shown.volume.volumeId,
      );
      viewport.render();
    }
  }
}
