"""A ROS 2 node from `events` (EventPacket) and `image` (Image) to `detections` (Detection2DArray).

python ros2_node.py --ros-args -p weights:=runs/cars -p width:=346 -p height:=260 -r events:=/event_camera/events
"""

from threading import Thread

import numpy as np
import rclpy
from cv_bridge import CvBridge
from event_camera_msgs.msg import EventPacket
from event_camera_py import Decoder
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

import acgr
from acgr.live import LiveStream
from acgr.recordings.events import pack_events


def microseconds(message: EventPacket | Image) -> int:
    return message.header.stamp.sec * 10**6 + message.header.stamp.nanosec // 1000


class Detector(Node):
    def __init__(self) -> None:
        super().__init__("acgr")
        defaults = {"weights": "runs/cars", "width": 346, "height": 260, "rate": 200.0}
        weights, width, height, rate = (self.declare_parameter(*default).value for default in defaults.items())
        self.model = acgr.load(weights)
        self.live = LiveStream(self.model.stream(width, height), rate)
        self.decoder, self.bridge, self.clocks, self.frame_id = Decoder(), CvBridge(), None, ""
        # A deep queue, because the middleware drops what overflows it.
        quality = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
        self.create_subscription(EventPacket, "events", self.on_events, quality)
        self.create_subscription(Image, "image", self.on_image, quality)
        self.publisher = self.create_publisher(Detection2DArray, "detections", 10)

    def on_events(self, message: EventPacket) -> None:
        self.decoder.decode(message)
        events = self.decoder.get_cd_events()
        if len(events):
            # Events carry the sensor's time in 32 bits, and images ROS time. The first packet ties the two together.
            sensor_time, ros_time = self.clocks or (events["t"][0], microseconds(message))
            times = ros_time + (events["t"] - sensor_time).astype(np.int64)
            self.clocks, self.frame_id = (events["t"][-1], times[-1]), message.header.frame_id
            self.live.add_events(pack_events(times, events["x"], events["y"], events["p"] > 0))

    def on_image(self, message: Image) -> None:
        self.live.add_frame(self.bridge.imgmsg_to_cv2(message, "rgb8"), microseconds(message))

    def listen(self) -> None:
        try:
            rclpy.spin(self)
        except ExternalShutdownException:
            self.live.close()
        except Exception as error:
            self.live.close(error)

    def publish(self, t: int, found: acgr.Detections) -> None:
        message = Detection2DArray()
        message.header.frame_id = self.frame_id
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(t * 1000, 10**9)
        for (x1, y1, x2, y2), score, label in zip(found.boxes.tolist(), found.scores, found.labels, strict=True):
            detection, result = Detection2D(header=message.header), ObjectHypothesisWithPose()
            detection.bbox.center.position.x, detection.bbox.center.position.y = (x1 + x2) / 2, (y1 + y2) / 2
            detection.bbox.size_x, detection.bbox.size_y = x2 - x1, y2 - y1
            result.hypothesis.class_id, result.hypothesis.score = self.model.classes[label], float(score)
            detection.results.append(result)
            message.detections.append(detection)
        self.publisher.publish(message)


rclpy.init()
node = Detector()
# The callbacks only hand input over, so that a slow answer never holds up the subscriptions.
Thread(target=node.listen, daemon=True).start()
try:
    for answer in node.live.answers():
        node.publish(answer.t, answer.result)
except KeyboardInterrupt:
    pass
finally:
    rclpy.try_shutdown()
