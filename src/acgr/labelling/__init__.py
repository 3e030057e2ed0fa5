"""Labels from a pretrained image detector.

`labeller.label_recording` finds and tracks objects, `detector.PretrainedDetector` (the only part that needs PyTorch)
runs a model, and `preview.draw_preview` draws the result.
"""
