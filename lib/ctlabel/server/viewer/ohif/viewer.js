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
    const { PatientID, StudyDate } = displaySet.instances[0];
    const study = {
      uid: displaySet.StudyInstanceUID,
      name: [PatientID, StudyDate].filter(Boolean).join(', ') || 'a study',
    };
    return {
      displaySet,
      volume,
      study,
      view: { series: displaySet.SeriesInstanceUID, size, spacing, origin, direction },
    };
  }

  /** Has the mode open a CT, with a large axial view beside two small ones. */
  preferAxialLayout() {
    const { hangingProtocolService } = this.services;
    const protocol = structuredClone(hangingProtocolService.getProtocolById('primaryAxial'));
    protocol.displaySetSelectors.activeDisplaySet.seriesMatchingRules.push(
      { weight: 100, attribute: 'Modality', constraint: { equals: { value: 'CT' } } },
      { weight: 10, attribute: 'numImageFrames', constraint: { greaterThan: { value: 16 } } },
    );
    hangingProtocolService.addProtocol('mpr', { ...protocol, id: 'mpr', isPreset: false });
  }

  valueAt(voxel) {
    return this.shown.volume.voxelManager.getAtIndex(voxel);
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
  async show(series) {
    const { cornerstone, cornerstoneTools } = this.libraries;
    this.hide();
    const volumeId = `ctlabel-${Date.now()}`;
    this.labelmap = cornerstone.volumeLoader.createAndCacheDerivedLabelmapVolume(series.volume.volumeId, { volumeId });
    this.slices = this.labelmap.imageIds.map((id) => cornerstone.cache.getImage(id).voxelManager.getScalarData());
    const segments = { 1: { segmentIndex: 1, label: 'ctlabel' } };
    const representation = { type: 'Labelmap', data: { volumeId, imageIds: this.labelmap.imageIds } };
    cornerstoneTools.segmentation.addSegmentations([
      { segmentationId: SEGMENTATION, representation, config: { label: 'ctlabel', segments } },
    ]);
    this.colours = Array.from({ length: 256 }, (_, value) => [0, 0, 0, value ? 255 : 0]);
    this.coloured = 0;
    this.shown = series;
  }

  /** Value n of the label map is the nth structure. */
  setStructures(structures, { recoloured = false } = {}) {
    structures.forEach(({ colour }, number) => (this.colours[number + 1] = [...colour, 255]));
    const hasNew = recoloured || structures.length > this.coloured;
    this.coloured = structures.length;
    this.attach(hasNew);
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
  attach(hasNewColours = false) {
    const { segmentation } = this.libraries.cornerstoneTools;
    for (const viewport of this.viewports()) {
      const isNew = !segmentation.state.getSegmentationRepresentations(viewport.id, { segmentationId: SEGMENTATION })
        .length;
      const representation = { segmentationId: SEGMENTATION, config: { colorLUTOrIndex: this.colours } };
      if (isNew) segmentation.addLabelmapRepresentationToViewport(viewport.id, [representation]);
      for (let value = 1; (isNew || hasNewColours) && value <= this.coloured; value++) {
        segmentation.config.color.setSegmentIndexColor(viewport.id, SEGMENTATION, value, this.colours[value]);
      }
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

  setWindow({ level, width }) {
    for (const viewport of this.viewports()) {
      viewport.setProperties(
        { voiRange: { lower: level - width / 2, upper: level + width / 2 } },
        this.shown.volume.volumeId,
      );
      viewport.render();
    }
  }
}
