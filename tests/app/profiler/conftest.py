from support.workbench import bench

__all__ = ["bench"]
