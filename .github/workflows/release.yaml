# A tag such as v0.1.0 publishes the image and the chart to this repository's packages, and makes a
# GitHub release with the wheel and the chart.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Check that the tag is the version of the code
        run: |
          version=$(python -c 'import kubefed_py; print(kubefed_py.__version__)')
          if [ "v$version" != "$GITHUB_REF_NAME" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but kubefed_py/__init__.py has $version"
            exit 1
          fi
          # The name of an image is in lower case.
          printf 'VERSION=%s\nREPOSITORY=ghcr.io/%s\n' "$version" "${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"
      - name: Build the wheel
        run: pip wheel --no-deps --wheel-dir dist .
      - name: Build the chart, with this release's image as its default
        run: |
          cp -r config/chart "$RUNNER_TEMP/chart"
          sed -i "s|^    repository: \"\"$|    repository: $REPOSITORY|" "$RUNNER_TEMP/chart/values.yaml"
          helm package "$RUNNER_TEMP/chart" --version "$VERSION" --destination dist
          helm template kubefed "dist/kubefed-py-$VERSION.tgz" | grep -F "$REPOSITORY/kubefed-py:$VERSION"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build and push the image
        uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ env.REPOSITORY }}/kubefed-py:${{ env.VERSION }}
          labels: |
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
            org.opencontainers.image.revision=${{ github.sha }}
            org.opencontainers.image.version=${{ env.VERSION }}
      - name: Push the chart, and make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/kubefed-py-$VERSION.tgz" "oci://$REPOSITORY/charts"
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
