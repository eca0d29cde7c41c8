"""Rewrites the generated pages and pictures: make pages"""

from tests.diagram.gallery import pictures
from tests.pages.manual import GENERATED

for path, page in GENERATED.items():
    path.write_text(page(), encoding="utf-8")
for path, picture in pictures().items():
    path.write_bytes(picture)
