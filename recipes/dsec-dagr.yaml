# A first detector for DAGr's two-class protocols on DSEC-Detection.
model: nano
protocol: dagr
steps: 20000
batch_size: 16
learning_rate: 0.003
ema: 0.999
checkpoint_every: 1000
validate_every: 2000
validation_queries: 1000
augment:
  crop: [320, 215]
# The protocol asks for the next frame's boxes without that frame.
sampling:
  at_frame: 0.1
  late_frame: 0.6
