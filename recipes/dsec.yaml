# A first detector of DSEC-Detection's eight classes.
model: nano
protocol: dsec
steps: 20000
batch_size: 16
learning_rate: 0.003
ema: 0.999
checkpoint_every: 1000
validate_every: 2000
validation_queries: 1000
augment:
  crop: [384, 320]
