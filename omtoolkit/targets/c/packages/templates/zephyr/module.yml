name: omtoolkit_${name}
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
samples:
  - samples
