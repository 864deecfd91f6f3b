# The last training stage of the pretrained weights. It needs --start-from: see the model card.
extends: ../lea_unet.yaml
training:
  steps: 1300
  epochs: 1
  batch_size: 6
  learning_rate: 0.0012
  freeze_batch_norm: true
  final_stage: null
  cache_refresh_interval: 3
