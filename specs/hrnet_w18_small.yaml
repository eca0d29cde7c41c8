description: HRNet-W18-Small, which keeps four resolutions side by side and lets them exchange.
source: Wang et al. 2019, Deep High-Resolution Representation Learning for Visual Recognition (arXiv:1908.07919)
input: [3, 224, 224]
params: {classes: 1000, width: 16, depth: 2}

blocks:
  basic:
    layers:
      - add:
          main:
            - {name: first, conv_bn: {out: $channels, kernel: 3}}
            - {name: second, conv_bn: {out: $channels, kernel: 3, act: identity}}
          shortcut: identity
      - relu

  bottleneck:
    params: {inner: required}
    layers:
      - add:
          main:
            - {name: reduce, conv_bn: {out: $inner, kernel: 1}}
            - {name: spatial, conv_bn: {out: $inner, kernel: 3}}
            - {name: expand, conv_bn: {out: 4 * $inner, kernel: 1, act: identity}}
          shortcut: [projection: 4 * $inner]
      - relu

  resample:
    description: Halves the resolution `steps` times, or for negative steps doubles it.
    params: {out: required, steps: required}
    layers:
      - {name: up, when: $steps < 0, layers: [conv_bn: {out: $out, kernel: 1, act: identity}, upsample: 2 ** -$steps]}
      - name: down
        repeat: max(0, $steps)
        conv_bn: {out: $out if $last else $channels, kernel: 3, stride: 2, act: identity if $last else relu}

  exchange:
    description: Each resolution becomes the sum of all of them.
    layers:
      - bundle:
          for: {to: range(len($channels))}
          layers:
            - add:
                for: {source: range(len($in_channels))}
                layers: [pick: $source, resample: {out: "$in_channels[$to]", steps: $to - $source}]
            - relu

layers:
  - name: stem
    layers: [{conv_bn: {out: 64, kernel: 3, stride: 2}, repeat: 2}, bottleneck: 32]
  - name: stage
    for: {count: [2, 3, 4]}
    layers:
      - name: branch   # Each stage adds a resolution, made from the lowest so far.
        bundle:
          for: {level: range($count)}
          layers:
            - {pick: "min($level, $count - 2)", when: $count > 2}
            - name: transition
              conv_bn: {out: $width * 2 ** $level, kernel: 3, stride: 2 if $last else 1}
              when: $last or $count == 2
            - {name: block, repeat: $depth, basic: {}}
      - exchange
  - name: merge   # From the highest resolution down, each is widened and added to the next.
    for: {level: range(4)}
    layers:
      - add:
          widened: [from: stage, pick: $level, bottleneck: 32 * 2 ** $level]
          above: {conv_bn: {out: 2 * $channels, kernel: 3, stride: 2, bias: true}, when: not $first}
  - {name: features, conv_bn: {out: 2048, kernel: 1, bias: true}}
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
