"""A scan written as a DICOM CT series, so that an image file can go into a PACS."""

from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from ctlabel.imaging.hounsfield import AIR_HU
from ctlabel.imaging.volume import Volume


def dicom_slices(
    volume: Volume, patient: str, *, description: str = "", numbered_downwards: bool = False
) -> list[Dataset]:
    """In the order of the stored grid's k. The same scan and patient always get the same UIDs."""
    grid, voxels = volume.stored_grid, volume.stored_grid.from_upright(volume.hu)

    def uid(role: str) -> str:
        return generate_uid(entropy_srcs=[volume.fingerprint, repr(grid), patient, role])

    slices = []
    for k, pixels in enumerate(voxels):
        one = Dataset()
        one.file_meta = FileMetaDataset()
        one.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        one.is_little_endian, one.is_implicit_VR = True, False
        one.SpecificCharacterSet = "ISO_IR 192"
        one.SOPClassUID, one.SOPInstanceUID = CTImageStorage, uid(f"slice {k}")
        one.StudyInstanceUID, one.SeriesInstanceUID, one.FrameOfReferenceUID = map(uid, ("study", "series", "frame"))
        one.PatientID = one.PatientName = patient
        one.PatientBirthDate = one.PatientSex = one.AccessionNumber = one.ReferringPhysicianName = ""
        one.StudyDate, one.StudyTime, one.StudyID = "20000101", "120000", "1"
        one.StudyDescription = one.SeriesDescription = description
        one.Modality, one.ImageType = "CT", ["DERIVED", "SECONDARY", "AXIAL"]
        one.SeriesNumber = one.AcquisitionNumber = 1
        one.InstanceNumber = len(voxels) - k if numbered_downwards else k + 1
        one.ImagePositionPatient = [f"{mm:.4f}" for mm in grid.to_lps((0, 0, k))]
        one.ImageOrientationPatient = [f"{cosine:.7f}" for cosine in grid.axes[:, :2].T.ravel()]
        one.PixelSpacing, one.SliceThickness = (
            [f"{mm:.6f}" for mm in grid.spacing_mm[1::-1]],
            f"{grid.spacing_mm[2]:.4f}",
        )
        one.Rows, one.Columns = pixels.shape
        one.SamplesPerPixel, one.PhotometricInterpretation = 1, "MONOCHROME2"
        one.BitsAllocated, one.BitsStored, one.HighBit, one.PixelRepresentation = 16, 16, 15, 0
        one.RescaleSlope, one.RescaleIntercept = 1, AIR_HU
        one.WindowCenter, one.WindowWidth = -500, 1500
        one.PixelData = (pixels - AIR_HU).astype(np.uint16).tobytes()
        slices.append(one)
    return slices


def write_slices(slices: list[Dataset], folder: Path, name: str = "{:04}.dcm") -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name.format(number) for number in range(len(slices))]
    for one, path in zip(slices, paths, strict=True):
        one.save_as(path, write_like_original=False)
    return paths
