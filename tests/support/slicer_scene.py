"""Runs under slicer-core's Python: a Slicer scene that takes one JSON command a line, and makes the plugin's calls."""

import json
import sys

import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

LOGIC = slicer.vtkSlicerSegmentationsModuleLogic


class Scene:
    def __init__(self):
        self.scene = slicer.vtkMRMLScene()
        # Given a scene, they register the colour tables and conversion rules that the application has.
        self.logics = [slicer.vtkMRMLColorLogic(), LOGIC()]
        for logic in self.logics:
            logic.SetMRMLScene(self.scene)
        self.logics[0].AddDefaultColorNodes()

    def open(self, scan, names):
        self.scene.Clear(0)
        self.volume = self._load(scan, "vtkMRMLScalarVolumeNode")
        self.node = self.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
        self.node.CreateDefaultDisplayNodes()
        self.node.SetReferenceImageGeometryParameterFromVolumeNode(self.volume)
        for name in names:
            self.node.GetSegmentation().AddEmptySegment(name, name)

    def show(self, result, names):
        assert LOGIC.ImportLabelmapToSegmentationNode(
            self._load(result, "vtkMRMLLabelMapVolumeNode"), self.node, _strings(names)
        )

    def load_segmentation(self, path):
        storage = self.scene.AddNewNodeByClass("vtkMRMLSegmentationStorageNode")
        storage.SetFileName(path)
        assert storage.ReadData(self.node)

    def delete(self, name):
        self.node.GetSegmentation().RemoveSegment(name)

    def save(self, path):
        """Returns the label_info that goes with the file."""
        segmentation = self.node.GetSegmentation()
        every = [segmentation.GetNthSegmentID(n) for n in range(segmentation.GetNumberOfSegments())]
        kept = [(n + 1, id) for n, id in enumerate(every) if segmentation.GetSegment(id).GetName() != "background"]
        if path.endswith(".seg.nrrd"):
            saved, storage = self.node, self.scene.AddNewNodeByClass("vtkMRMLSegmentationStorageNode")
        else:
            saved = self.scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
            assert LOGIC.ExportSegmentsToLabelmapNode(self.node, _strings(id for _, id in kept), saved, self.volume)
            storage = self.scene.AddNewNodeByClass("vtkMRMLVolumeArchetypeStorageNode")
        storage.SetFileName(path)
        assert storage.WriteData(saved)
        return [{"name": segmentation.GetSegment(id).GetName(), "idx": idx} for idx, id in kept]

    def move_box(self, source, target, centre_ras):
        """Loads the first box, turns and moves it, and saves it as the plugin does. Returns where it was."""
        storage, node = slicer.vtkMRMLMarkupsROIJsonStorageNode(), slicer.vtkMRMLMarkupsROINode()
        for one in (storage, node):
            self.scene.AddNode(one)
        storage.SetFileName(source)
        assert storage.ReadData(node)
        was, turn = [list(node.GetCenter()), list(node.GetSize())], vtk.vtkTransform()
        turn.RotateZ(90)
        node.ApplyTransform(turn)
        node.SetCenter(centre_ras)
        storage.SetFileName(target)
        assert storage.WriteData(node)
        return was

    def counts(self):
        segmentation, counts = self.node.GetSegmentation(), {}
        for n in range(segmentation.GetNumberOfSegments()):
            image = slicer.vtkOrientedImageData()
            self.node.GetBinaryLabelmapRepresentation(segmentation.GetNthSegmentID(n), image)
            voxels = image.GetPointData().GetScalars()
            counts[segmentation.GetNthSegment(n).GetName()] = int((vtk_to_numpy(voxels) > 0).sum()) if voxels else 0
        return counts

    def _load(self, path, kind):
        node, storage = (
            self.scene.AddNewNodeByClass(kind),
            self.scene.AddNewNodeByClass("vtkMRMLVolumeArchetypeStorageNode"),
        )
        storage.SetFileName(path)
        assert storage.ReadData(node)
        node.CreateDefaultDisplayNodes()
        return node


def _strings(values):
    strings = vtk.vtkStringArray()
    for value in values:
        strings.InsertNextValue(value)
    return strings


if __name__ == "__main__":
    scene = Scene()
    for line in sys.stdin:
        command, arguments = json.loads(line)
        print("reply", json.dumps(getattr(scene, command)(*arguments)), flush=True)
