"""Imports every torchvision classifier and one small model from each module of timm, and counts the results.

prlimit --data=5000000000 python benchmarks/import_sweep.py [--size 64] FOLDER [MODEL...]
"""

import argparse
import multiprocessing
import statistics
import time
from dataclasses import replace
from pathlib import Path

import timm
import torch
import torchvision

from archspec.diagnostics import ArchspecError
from archspec.files import write_text
from archspec.importers.libraries import library_model
from archspec.importers.pipeline import import_module

FAMILIES = """
    beit_base_patch16_224 botnet26t_256 repvgg_a0 cait_xxs24_224 coat_lite_tiny convit_tiny convmixer_768_32
    convnext_atto cpubone_nano crossvit_tiny_240 csatv2 cspresnet50 cspnext_tiny davit_tiny deepseek_vit_412m
    deit_tiny_distilled_patch16_224 densenet121 dla34 dpn48b edgenext_xx_small efficientformer_l1 efficientformerv2_s0
    tf_efficientnet_b0 efficientvim_m1 efficientvit_b0 efficientvit_m0 emo_1m eva02_tiny_patch14_224 fasternet_t0
    fastvit_t8 focalnet_tiny_srf gcvit_xxtiny gemma4_vit_167m ghostnet_050 hardcorenas_a hgnetv2_b0 hiera_tiny_224
    sam2_hiera_tiny hrnet_w18_small iformer_t inception_next_atto inception_resnet_v2 inception_v3 inception_v4
    lcnetv2_small levit_128s lowformer_b0 mambaout_femto coatnet_pico_rw_224 poolformer_s12 mixer_s32_224
    mobilenetv3_small_050 mobilenetv5_base mobilevit_xxs mvitv2_tiny naflexvit_base_patch16_gap nasnetalarge nest_tiny
    nextvit_small nfnet_l0 pit_ti_224 pnasnet5large pvt_v2_b0 qwen3_vit_88m rdnet_tiny regnety_002 repghostnet_050
    repvit_m0_9 res2net50_26w_4s resnest14d resnet18 resnetv2_18 rexnet_100 selecsls42 legacy_seresnet18 sequencer2d_s
    shvit_s1 skresnet18 starnet_s050 swiftformer_xs swin_tiny_patch4_window7_224 swinv2_tiny_window8_256
    swinv2_cr_tiny_224 tiny_vit_5m_224 tinynext_t tnt_s_patch16_224 tresnet_m twins_pcpvt_small vgg11 visformer_tiny
    vit_tiny_patch16_224 vit_tiny_r_s16_p8_224 vit_relpos_small_patch16_224 samvit_base_patch16_224 vitamin_small_224
    volo_d1_224 ese_vovnet19b_dw legacy_xception xception41 xcit_nano_12_p16_224
""".split()  # noqa: SIM905
TRANSFORMERS = ("vit_", "swin_", "maxvit_")


def imported_text(source, size):
    # The check makes its own weights, so the large models need none. RegNet computes its widths with tensors.
    hollow = source.startswith("torchvision") and not any(word in source for word in ("regnet", "swin", "maxvit"))
    with torch.device("meta" if hollow else "cpu"):
        library = library_model(source)
        if source.startswith("torchvision:vit_") and size:  # They are built for one size.
            size -= size % library.model.patch_size
            library = replace(library, model=torchvision.models.get_model(library.name, image_size=size))
    for side in (size, size + size // 2) if size else ():
        try:
            return import_module(library.model, (3, side, side), library.name, source).text
        except ArchspecError as refusal:
            # Many models take only their own size, or resize a table for any other.
            if refusal.__cause__ is None and "interpolate on weights" not in str(refusal):
                raise
    return import_module(library.model, library.input, library.name, source).text


def attempt(source, size, path):
    start = time.process_time()
    try:
        write_text(path, imported_text(source, size))
        lines = path.read_text().splitlines()
        outcome = f"{len(lines):4} lines of up to {max(map(len, lines))}"
    except ArchspecError as refusal:
        outcome = str(refusal)
    print(f"{source:40} {outcome}, {time.process_time() - start:.0f} CPU seconds", flush=True)


def length(source, size, folder, seconds):
    """The number of lines, or None. Each model has a process of its own, so that none can end the sweep."""
    path = folder / f"{source.replace(':', '_')}.yaml"
    if not path.exists():
        process = multiprocessing.get_context("fork").Process(target=attempt, args=(source, size, path))
        process.start()
        process.join(seconds)
        if process.exitcode != 0:
            print(f"{source:40} {'took too long' if process.is_alive() else 'failed'}", flush=True)
            process.kill()
    return len(path.read_text().splitlines()) if path.exists() else None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the specs; a model whose spec is there is not imported again")
    parser.add_argument("models", nargs="*", help="timm:NAME or torchvision:NAME, instead of the whole sweep")
    parser.add_argument("--size", type=int, default=0, help="a side to try before each model's own, to save time")
    parser.add_argument("--seconds", type=int, default=240, help="the time limit for each model")
    arguments = parser.parse_args()
    covered = [module for module in timm.list_modules() if set(FAMILIES) & set(timm.list_models(module=module))]
    print(f"The list has a model from {len(covered)} of timm's {len(timm.list_modules())} modules.\n")
    imported_text("timm:test_resnet", 32)  # So that no process has to load torch's lazy parts again.
    names = torchvision.models.list_models(torchvision.models)
    groups = {
        "torchvision CNNs": [f"torchvision:{name}" for name in names if not name.startswith(TRANSFORMERS)],
        "torchvision transformers": [f"torchvision:{name}" for name in names if name.startswith(TRANSFORMERS)],
        "timm families": [f"timm:{name}" for name in FAMILIES],
    }
    for group, sources in ({"given": arguments.models} if arguments.models else groups).items():
        found = (length(source, arguments.size, arguments.folder, arguments.seconds) for source in sources)
        lengths = list(filter(None, found))
        summary = f"{group}: {len(lengths)} of {len(sources)} import"
        if lengths:
            short = sum(length <= 200 for length in lengths)
            summary += f"; median {statistics.median(lengths):g} lines, longest {max(lengths)}, {short} within 200"
        print(summary, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
