"""Studies, patients and label revisions, kept in one state folder."""
