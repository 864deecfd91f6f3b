# The localizer, fine-tuned on views of the disc alone. It needs --start-from localizer.
extends: localizer.yaml
name: optic_disc
description: "Outlines the optic disc, and finds the eye, in a crop around the disc"
training:
  steps: 1500
  epochs: 1
  batch_size: 8
  learning_rate: 0.003
  ema_decay: 0.99
  cache_size: 256
  cache_refresh_count: 4
  disc_view_fraction: 1
