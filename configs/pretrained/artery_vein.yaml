# The last training stage of the pretrained weights. It needs --start-from: see the model card.
extends: ../artery_vein.yaml
training:
  steps: 5000
  epochs: 2
  seed: 1
  learning_rate: 0.002
  dataset_weights: {AVRDB: 2, CHASE_DB1: 0.5, HRF: 1, FIVES: 3.5, IDRiD: 1.5}
