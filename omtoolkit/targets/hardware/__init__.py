"""What firmware is built for and run on: cores, boards, toolchains and the emulator."""
