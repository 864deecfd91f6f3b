name: artery_vein
description: "Classifies the pixels of a vessel mask as artery or vein"
task: artery_vein
labels:
  classes:
    - {name: artery, value: 1, colour: [255, 0, 0], dicom_code: ["51114001", Artery]}
    - {name: vein, value: 2, colour: [0, 0, 255], dicom_code: ["29092000", Vein]}
# The network and the first two channels are those of lea_unet_fast, which training starts from.
network:
  architecture: lea_unet
  widths: [16, 32, 64, 128]
  unshuffle: 2
preprocessing:
  diameter: 768
  channels:
    - [grey, stretch, clahe: {clip: 2, tiles: 8}, gamma: {gamma: 1.2}]
    - [green, local_contrast]
    - [red, local_contrast]
    - [blue, local_contrast]
training:
  steps: 4800
  # The first epoch uses the annotations only. Each later one relabels the other photographs.
  epochs: 4
  batch_size: 4
  patch_size: 192
  optimizer: muon
  learning_rate: 0.003
  weight_decay: 0.05
  schedule: cosine
  ema_decay: 0.995
  augmentation:
    flip: true
    rotate: true
    scale: [0.75, 1.25]
    degradation_prob: 0.4
    colour_jitter_prob: 0.7
    aperture_shift_prob: 0.4
  dataset_weights: {AVRDB: 2.5, CHASE_DB1: 0.7, HRF: 1.3, FIVES: 2, IDRiD: 1.2}
  cache_size: 40
  cache_refresh_interval: 6
  validation_fraction: 0.1
