name: localizer
description: "Finds the field of view, optic disc, fovea, eye and image type in a thumbnail"
task: localizer
labels:
  classes:
    - {name: fov, value: 1}
    - {name: disc, value: 2}
    - {name: fovea, value: 3, kind: point}
    - {name: left_eye, value: 4}
    - {name: colour, value: 5}
    - {name: red_free, value: 6}
    - {name: infrared, value: 7}
    - {name: angiogram, value: 8}
    - {name: wide_field, value: 9}
    - {name: external_eye, value: 10}
    - {name: oct, value: 11}
    - {name: other, value: 12}
network:
  architecture: lea_unet
  widths: [24, 40, 64, 96]
  # A plain U-Net, to stay within the time of a thumbnail pass.
  enhancement: none
  attention: false
  unshuffle: 4
# Only the number of channels is used: inference/localizer_inputs.py computes them.
preprocessing:
  diameter: 192
  channels: [[red], [green], [blue], [green, local_contrast]]
training:
  steps: 12000
  epochs: 4
  batch_size: 48
  patch_size: 192
  optimizer: muon
  learning_rate: 0.006
  weight_decay: 0.03
  schedule: cosine
  ema_decay: 0.995
  loss: {dice: 1}
  # The frames are mirrored while they are synthesised, together with their left_eye target.
  augmentation: {flip: false}
  cache_size: 512
  cache_refresh_interval: 1
  cache_refresh_count: 10
  validation_fraction: 0.05
  pseudo_label_model: localizer
