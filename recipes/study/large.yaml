# Laid over a study's base with --recipe, for a real data set on a GPU. A starting point: it has not been tuned.
steps: 50000
batch_size: 32
learning_rate: 0.002
ema: 0.999
checkpoint_every: 1000
validate_every: 2500
validation_queries: 1000
