"""The whole-organ U-Net that `mediastinum` and `liver` are made of."""
