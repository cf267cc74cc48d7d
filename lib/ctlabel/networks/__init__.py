"""The training and inference engine that the segmentation networks share."""
