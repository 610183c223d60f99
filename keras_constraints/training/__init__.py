"""The two training phases, their input pipelines and the export."""
