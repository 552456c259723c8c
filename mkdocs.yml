site_name: tensorlite
site_description: NumPy that differentiates
site_dir: build/site
use_directory_urls: false  # So that the pages also open straight from the disk.
strict: true
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false
extra_css: [style.css]
hooks: [tools/reference.py]
markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false}
  - toc: {permalink: true, toc_depth: 2}

nav:
  - Start:
      - index.md
      - tutorial.md
      - from-pytorch.md
  - Arrays and derivatives:
      - arrays.md
      - coverage.md
      - scientific.md
      - gradients.md
      - transforms.md
      - jit.md
  - Networks:
      - layers.md
      - training.md
      - graphs.md
      - distributed.md
  - Hardware:
      - devices.md
      - cuda.md
      - tpu.md
      - profiling.md
      - performance.md
  - The project:
      - architecture.md
      - reference.md
