"""Fine-tuning on a study's labels."""
