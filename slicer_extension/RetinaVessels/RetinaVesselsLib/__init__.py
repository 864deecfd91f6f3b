"""The extension's layers, from the bottom up.

- Plain Python: the `*schemas`, `client`, `login`, `prefetch`, `undo_history`, the `*_state` layers,
  `annotation`, `drafts`, the `*_queue`s, `interfaces`, the `*_session`s, `notices`, `descriptions`,
  `report_tables`, `navigation`, and `logic` with its parts `submission` and `double_grading`.
- MRML and VTK: `scene`, `overlay_nodes`, the `*_overlay`s, `slice_view` and `mouse_input`.
- Qt: `transport`, `commands`, `widgets`, the `*_widget` and `*_editor` controllers, and `panel`.

Only ../RetinaVessels.py depends on the desktop application.
"""
