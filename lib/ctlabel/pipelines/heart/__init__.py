"""The heart by a 3D active shape model."""
