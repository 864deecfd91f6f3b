"""The study directory: photographs, versioned labels and an index.

Files are the source of truth. The SQLite index only speeds up queries, and is rebuilt from them.
"""

from retina_vessels.studies.records import ANATOMY, FINAL, ORIGINAL, LabelVersion, Record
from retina_vessels.studies.study import Study

__all__ = ["ANATOMY", "FINAL", "ORIGINAL", "LabelVersion", "Record", "Study"]
