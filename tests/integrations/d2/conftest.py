from catalog.records.catalogs import HAS_DETECTRON2

collect_ignore_glob = [] if HAS_DETECTRON2 else ["test_*.py"]
