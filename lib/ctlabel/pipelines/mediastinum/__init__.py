"""Heart, aorta, trachea and oesophagus by a U-Net."""
