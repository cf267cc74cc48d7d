"""Coronary arteries: a V-Net in the heart region, a dense CRF, and removal of fragments."""
