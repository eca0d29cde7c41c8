"""Plain PyTorch models, written from the formulas, for the networks that neither torchvision nor timm has."""

import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional


def conv_bn(inputs, outputs, kernel, stride=1, relu=True):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *[nn.ReLU()] * relu)


def pooled_classifier(inputs, classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


class Slices(nn.Module):
    """y[i] = K[i](x[i] + y[i-1]), and with `skip`, + x[i]."""

    def __init__(self, width, scale, skip, stride=1, entry=False):
        super().__init__()
        self.width, self.skip, self.stride, self.entry = width, skip, stride, entry
        self.filters = nn.ModuleList(conv_bn(width, width, 3, stride) for _ in range(scale - 1))

    def forward(self, x):
        xs, ys = torch.split(x, self.width, 1), []
        for i, k in enumerate(self.filters):
            y = k(xs[i] if i == 0 or self.entry else xs[i] + ys[-1])
            ys.append(y + xs[i] if self.skip and self.stride == 1 else y)
        last = xs[len(self.filters)]
        return torch.cat([*ys, functional.avg_pool2d(last, 3, self.stride, 1) if self.entry else last], 1)


class Residual(nn.Module):
    def __init__(self, main, inputs, outputs, stride):
        super().__init__()
        self.main = nn.Sequential(*main)
        self.shortcut = (
            conv_bn(inputs, outputs, 1, stride, False) if (inputs, 1) != (outputs, stride) else nn.Identity()
        )

    def forward(self, x):
        return torch.relu(self.main(x) + self.shortcut(x))


def split_net(depth, skip, scale=4, cifar=False):
    """Res2Net, or with `skip`, Skip2Net."""
    layers = [conv_bn(3, 64, 3)] if cifar else [conv_bn(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for stage, blocks in enumerate([2, 2, 2, 2] if depth == 18 else [3, 4, 6, 3]):
        for block in range(blocks):
            planes, stride = 64 << stage, 2 if stage and not block else 1
            if depth < 50:
                outputs, main = planes, [conv_bn(inputs, planes, 3, stride), Slices(planes // scale, scale, skip)]
            else:
                outputs, width = 4 * planes, 26 << stage
                slices = Slices(width, scale, skip, stride, entry=block == 0)
                main = [conv_bn(inputs, width * scale, 1), slices, conv_bn(width * scale, outputs, 1, relu=False)]
            layers.append(Residual(main, inputs, outputs, stride))
            inputs = outputs
    return nn.Sequential(*layers, pooled_classifier(inputs, 10 if cifar else 1000))


def res2net50_cifar():
    model = timm.create_model("res2net50_26w_4s", num_classes=10)
    model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    return model


def se_inception_v3():
    model = torchvision.models.inception_v3(init_weights=False)
    model.avgpool = nn.Sequential(torchvision.ops.SqueezeExcitation(2048, 128), model.avgpool)
    return model


class Cbam(nn.Module):
    def __init__(self, channels):
        super().__init__()
        hidden = channels // 16
        self.mlp = nn.Sequential(nn.Conv2d(channels, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, channels, 1))
        self.spatial = conv_bn(2, 1, 7, relu=False)

    def forward(self, x):
        pools = functional.adaptive_avg_pool2d(x, 1), functional.adaptive_max_pool2d(x, 1)
        x = x * torch.sigmoid(self.mlp(pools[0]) + self.mlp(pools[1]))
        return x * torch.sigmoid(self.spatial(torch.cat([x.amax(1, keepdim=True), x.mean(1, keepdim=True)], 1)))


def cbam_resnet50():
    model = torchvision.models.resnet50()
    for block in (*model.layer1, *model.layer2, *model.layer3, *model.layer4):
        block.bn3 = nn.Sequential(block.bn3, Cbam(block.bn3.num_features))
    return model


class Highway(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gate, self.transform = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x):
        t = torch.sigmoid(self.gate(x))
        return torch.relu(self.transform(x)) * t + x * (1 - t)


def highway():
    layers = []
    for inputs, width, depth in [(3, 32, 4), (32, 80, 5), (80, 128, 5)]:
        layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(), *(Highway(width) for _ in range(depth))]
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers[:-1], nn.Conv2d(128, 100, 1), nn.ReLU(), pooled_classifier(100, 10))


def dcgan_generator():
    layers = [nn.Unflatten(1, (100, 1, 1))]
    for inputs, outputs, stride, padding in [(100, 512, 1, 0), (512, 256, 2, 1), (256, 128, 2, 1), (128, 64, 2, 1)]:
        layers += [nn.ConvTranspose2d(inputs, outputs, 4, stride, padding, bias=False), nn.BatchNorm2d(outputs)]
        layers.append(nn.ReLU())
    return nn.Sequential(*layers, nn.ConvTranspose2d(64, 3, 4, 2, 1, bias=False), nn.Tanh())


def espcn():
    first = [nn.Conv2d(3, 64, 5, padding=2), nn.Tanh(), nn.Conv2d(64, 32, 3, padding=1), nn.Tanh()]
    return nn.Sequential(*first, nn.Conv2d(32, 27, 3, padding=1), nn.PixelShuffle(3))


class ZeroPadded(nn.Module):
    def forward(self, x):
        return functional.pad(x[..., ::2, ::2], (0, 0, 0, 0, x.shape[1] // 2, x.shape[1] // 2))


def resnet20():
    layers, inputs = [conv_bn(3, 16, 3)], 16
    for width in [16] * 3 + [32] * 3 + [64] * 3:
        block = Residual([conv_bn(inputs, width, 3, width // inputs), conv_bn(width, width, 3, relu=False)], 1, 1, 1)
        block.shortcut = nn.Identity() if width == inputs else ZeroPadded()
        layers, inputs = [*layers, block], width
    return nn.Sequential(*layers, pooled_classifier(64, 10))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        widths = [64, 128, 256, 512, 1024]

        def double(inputs, outputs):
            return nn.Sequential(conv_bn(inputs, outputs, 3), conv_bn(outputs, outputs, 3))

        self.down = nn.ModuleList(map(double, [3, *widths], widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(double(2 * width, width) for width in widths[-2::-1])
        self.classifier = nn.Conv2d(64, 2, 1)

    def forward(self, x):
        skips = []
        for level in self.down:
            skips.append(level(functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for grow, level in zip(self.grow, self.up, strict=True):
            x = level(torch.cat([skips.pop(), grow(x)], 1))
        return self.classifier(x)
