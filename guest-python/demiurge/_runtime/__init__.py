"""What runs authored code: its importer, its event loop and the report of its failure."""
