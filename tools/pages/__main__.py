"""Rewrites the generated pages and pictures: make pages"""

from tools.pages.manual import GENERATED
from tools.pages.pictures import pictures

for path, page in GENERATED.items():
    path.write_text(page(), encoding="utf-8")
for path, picture in pictures().items():
    path.write_bytes(picture)
