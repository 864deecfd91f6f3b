# The last training stage of the pretrained weights. It needs --start-from: see the model card.
extends: ../lea_unet_fast.yaml
training:
  steps: 4200
  epochs: 2
  seed: 1
  learning_rate: 0.001
  freeze_batch_norm: true
