"""Rewrites the generated pages: make pages"""

from tests.pages.manual import GENERATED

for path, page in GENERATED.items():
    path.write_text(page(), encoding="utf-8")
