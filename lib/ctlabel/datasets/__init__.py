"""Importers and exporters for other tools' layouts."""
