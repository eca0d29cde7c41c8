"""Each task's metrics, and how they are shown. Nothing here needs torch."""

from dataclasses import dataclass

from archspec.recipe import TaskName


@dataclass(frozen=True)
class Metric:
    key: str
    title: str
    unit: str = ""  # A fraction is shown in "%".
    lower_is_better: bool = False

    @property
    def factor(self) -> int:
        return 100 if self.unit == "%" else 1

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title

    def number(self, value: float) -> str:
        if self.unit:
            return f"{self.factor * value:.2f}"
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}"

    def show(self, value: float) -> str:
        gap = "" if self.unit in ("%", "") else " "
        return f"{self.number(value)}{gap}{self.unit}"


# The first is the one that runs are compared by.
TASK_METRICS: dict[TaskName, tuple[Metric, ...]] = {
    "classification": (
        Metric("top1", "top-1", "%"),
        Metric("top5", "top-5", "%"),
        Metric("balanced_accuracy", "balanced accuracy", "%"),
    ),
    "multilabel": (Metric("map", "mAP", "%"), Metric("f1", "F1", "%"), Metric("micro_f1", "micro F1", "%")),
    "regression": (
        Metric("mae", "MAE", lower_is_better=True),
        Metric("rmse", "RMSE", lower_is_better=True),
        Metric("r2", "R2"),
    ),
    "segmentation": (
        Metric("miou", "mIoU", "%"),
        Metric("dice", "Dice", "%"),
        Metric("pixel_accuracy", "pixel accuracy", "%"),
    ),
    "restoration": (Metric("psnr", "PSNR", "dB"), Metric("ssim", "SSIM")),
    "detection": (Metric("map", "mAP", "%"), Metric("map50", "mAP50", "%")),
}
