name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          # What is published is built from the source alone.
          cache: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      - name: Build
        run: |
          # A registry takes names in lower case only.
          repository=ghcr.io/${GITHUB_REPOSITORY,,}
          echo "IMAGE_REPOSITORY=$repository" >>"$GITHUB_ENV"
          make release VERSION="$VERSION" IMAGE_REPOSITORY="$repository" \
            DOWNLOAD_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$VERSION"

      # The image goes first, since the chart names it.
      - name: Publish the image and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          helm=$(tests/tool.sh helm)/helm
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
          "$helm" registry login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
          buildah manifest push --all "localhost/multiroute:$VERSION" "docker://$IMAGE_REPOSITORY:$VERSION"
          "$helm" push "dist/aws-cloud-controller-manager-${VERSION#v}.tgz" "oci://$IMAGE_REPOSITORY/charts"

      - name: Publish the files
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          mapfile -t files < <(awk '{ print $2 }' SHA256SUMS)
          flags=(--verify-tag --generate-notes)
          if [[ $VERSION == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$VERSION" "${flags[@]}" SHA256SUMS "${files[@]}"
