"""ROS 1 bags, ROS 2 bags and MCAP files, with no ROS installed."""

from bev.datasets.bags.finding import bag_cameras, find_bags, open_bag

__all__ = ["bag_cameras", "find_bags", "open_bag"]
