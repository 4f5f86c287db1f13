# What lockstep is built with. ./dev creates this environment; nothing needs activating.
name: lockstep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.13.*=cpu_mkl*
  - gxx_linux-64=14
  - sysroot_linux-64=2.28 # The oldest glibc that a packaged program runs on.
  - cmake>=3.25
  - ninja
  - ccache
  - mold
  - patchelf
  - fmt
  - nlohmann_json
  - yaml-cpp
  - libcurl
  - zlib
  - openssl
  - libjpeg-turbo
  - libpng
  - libtiff
  - libwebp-base
  - gtest
  - gmock
  - rapidcheck
  - giflib
  - libheif
  - libutf8proc
  - utfcpp
  - libzip
