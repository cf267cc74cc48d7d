"""Everything that speaks MONAI Label."""
