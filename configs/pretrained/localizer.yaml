# The last training stage of the pretrained weights. It needs --start-from: see the model card.
extends: ../localizer.yaml
training:
  steps: 9000
  epochs: 3
  seed: 2
  batch_size: 8
  learning_rate: 0.004
  cache_size: 256
  cache_refresh_count: 4
