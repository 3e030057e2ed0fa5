# The paper's comparisons at a size for one CPU core. docs/study.md has the commands that make its scenes.
version: 1
test_queries: 600
base:
  model: nano
  steps: 350
  batch_size: 8
  checkpoint_every: 70
  validate_every: 70
  validation_queries: 90
  augment: {zoom: 1.2, shift: 0.15, brightness: 1.2}
  sampling: {late_frame: 0.06, stale_frame: 0.01, no_frames: 0.02, no_events: 0.02}

tables:
  detection:
    title: What each part adds to detection (Table 11)
    seeds: [0, 1]
    rows:
      frames: &frames
        title: Frames only
        settings: {encoder: {events: false}}
        seeds: [0]
      apart: &apart
        title: (a) With events
        settings: {encoder: {cross_edges: false}}
      joined: &joined
        title: (b) With cross-modal edges (the default)
      aligned: &aligned
        title: With the discriminator (the paper's)
        settings: {adversary: {weight: 0.02}}

  depth:
    title: What each part adds to depth (Table 11)
    settings: {model: depth, protocol: hmnet}
    rows: {frames: *frames, apart: *apart, joined: *joined, aligned: *aligned}

  front-ends:
    title: Front ends before the same back end (Table 12)
    latency: true
    rows:
      acgr: &both {title: ACGR, seeds: [0, 1]}
      resnet18: &resnet18 {title: "Two branches, ResNet-18", settings: {encoder: {front_end: resnet18}}}
      resnet50: &resnet50 {title: "Two branches, ResNet-50", settings: {encoder: {front_end: resnet50}}}
      count-image: {title: Count image and frame, settings: {encoder: {front_end: count-image}}}
      voxel-grid: {title: Voxel grid and frame, seeds: [0, 1], settings: {encoder: {front_end: voxel-grid}}}
      time-surface: {title: Time surface and frame, seeds: [0, 1], settings: {encoder: {front_end: time-surface}}}
      frames: *frames
      events: &events {title: "ACGR, events only", settings: {encoder: {frames: false}}}
      count-image-alone: {title: Count image, settings: {encoder: {front_end: count-image, frames: false}}}
      voxel-grid-alone: {title: Voxel grid, settings: {encoder: {front_end: voxel-grid, frames: false}}}
      time-surface-alone: {title: Time surface, settings: {encoder: {front_end: time-surface, frames: false}}}

  training:
    title: Training progress (Figure 8)
    curves: true
    rows:
      acgr: *both
      resnet18: *resnet18
      pretrained:
        title: Two branches, ResNet-18, pre-trained
        settings: {encoder: {front_end: resnet18}}
        pretrain:
          - {encoder: {frames: false}, imagenet: null}
          - {encoder: {events: false}}

  pictures:
    title: Low light and motion blur (Figure 9)
    pictures: true
    rows: {frames: *frames, events: *events, resnet50: *resnet50, acgr: *both}

  fusion:
    title: Variants of the graph and the fusion
    seeds: [0, 1]
    rows:
      joined: {<<: *joined, title: The default}
      apart: {<<: *apart, title: No cross-modal edges}
      low-gain: {title: Gain 0.1, settings: {encoder: {cross_gain: 0.1}}}
      aligned: {<<: *aligned, title: Discriminator}
      low-gain-aligned:
        title: Gain 0.1, discriminator
        settings: {encoder: {cross_gain: 0.1}, adversary: {weight: 0.02}}
      low-gain-layer1:
        title: Gain 0.1, discriminator after layer 1
        settings: {encoder: {cross_gain: 0.1}, adversary: {weight: 0.02, place: layer1}}
      long-slices: {title: Four slices, settings: {encoder: {slices: 4}}}
