# A tag vX.Y.Z publishes the image, the chart and the binaries. The repository variable REGISTRY names the
# OCI registry. The secrets REGISTRY_USER and REGISTRY_TOKEN log in to it; GitHub's own needs neither.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  REGISTRY: ${{ vars.REGISTRY }}
jobs:
  test:
    uses: ./.github/workflows/ci.yaml
  build:
    needs: test
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build a static binary
        run: |
          target=$(rustc --print host-tuple)
          scripts/static-binary
          test "$("target/$target/release/tpuq" --version)" = "tpuq ${GITHUB_REF_NAME#v}"
          tar czf "tpuq-linux-${{ matrix.arch }}.tar.gz" LICENSE -C "target/$target/release" tpuq
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: "*.tar.gz"
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      LOGIN: ${{ secrets.REGISTRY_USER || github.actor }}
      TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: release, merge-multiple: true}
      - name: Publish the image, the chart and the binaries
        run: |
          version=${GITHUB_REF_NAME#v}
          owner="${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY_OWNER,,}"
          buildah login --username "$LOGIN" --password-stdin "$REGISTRY" <<<"$TOKEN"
          helm registry login --username "$LOGIN" --password-stdin "$REGISTRY" <<<"$TOKEN"
          mkdir dist
          cp /etc/ssl/certs/ca-certificates.crt dist/
          for arch in amd64 arm64; do
            tar xzf "release/tpuq-linux-$arch.tar.gz" -C dist tpuq
            buildah build --arch "$arch" --build-arg FILES=prebuilt --manifest tpuq .
          done
          buildah manifest push --all tpuq "docker://$owner/tpuq:$version"
          sed -i "s|repository: tpuq$|repository: $owner/tpuq|" charts/tpuq/values.yaml
          helm package charts/tpuq --version "$version" --app-version "$version" --destination release
          helm push "release/tpuq-$version.tgz" "oci://$owner/charts"
          (cd release && sha256sum -- *gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes release/*
