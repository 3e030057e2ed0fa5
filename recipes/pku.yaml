# A first detector for PKU-DAVIS-SOD.
model: nano
steps: 30000
batch_size: 16
learning_rate: 0.003
ema: 0.999
checkpoint_every: 1000
validate_every: 2000
validation_queries: 1000
augment:
  crop: [346, 260]
