"""A DICOMweb PACS as the source of studies, and as a second home for their labels."""
