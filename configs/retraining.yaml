# The overrides of each model's `training` section for fine-tuning on a study's labels.
# A run ends at `steps` or at `minutes`, whichever comes first.
lea_unet_fast: &recipe
  steps: 800
  minutes: 1.1
  batch_size: 8
  patch_size: 128
  optimizer: muon
  learning_rate: 0.001
  schedule: cosine
  weight_decay: 0
  ema_decay: 0.98
  freeze_batch_norm: true
  freeze_trunk: false
  final_stage: null
  dataset_weights: {}
  loss: {centre_line: 0.15, style_mixing: 0}
  augmentation: {scale: [0.85, 1.2], degradation_prob: 0.3}
  cache_size: 16
  cache_refresh_interval: 10
  cache_refresh_count: 1
  teacher: null
  pseudo_label_model: null
lea_unet: {<<: *recipe, minutes: 5, batch_size: 6, patch_size: 96}
dau2net: {<<: *recipe, minutes: 5, batch_size: 4}
artery_vein:
  <<: *recipe
  steps: 1200
  minutes: 5
  batch_size: 3
  patch_size: 192
  learning_rate: 0.0015
  ema_decay: 0.99
  # Colour decides the class, and the point is to learn this camera's.
  augmentation:
    {scale: [0.85, 1.2], degradation_prob: 0, colour_jitter_prob: 0, aperture_shift_prob: 0}
  loss: {centre_line: 0, corrected_pixel_weight: 3}
