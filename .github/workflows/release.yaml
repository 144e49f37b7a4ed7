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
      # cosign signs with a short-lived certificate for this workflow's identity, so there is no key to keep.
      id-token: write
    defaults:
      run:
        # Only when bash is named does a failure inside a pipeline fail the step.
        shell: bash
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
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none

      - name: Build
        run: |
          # A registry takes names in lower case only.
          repository=ghcr.io/${GITHUB_REPOSITORY,,}
          echo "IMAGE_REPOSITORY=$repository" >>"$GITHUB_ENV"
          make release VERSION="$VERSION" IMAGE_REPOSITORY="$repository" \
            DOWNLOAD_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$VERSION"

      # If signing does not work, the release stops here, with nothing published.
      - name: Sign the checksums
        run: |
          cosign=$(tests/tool.sh cosign)/cosign
          "$cosign" sign-blob --yes --bundle dist/SHA256SUMS.sigstore.json dist/SHA256SUMS

      # The image goes first, since the chart names it. Each is signed by the digest
      # that was pushed, because a tag could be moved in between.
      - name: Publish and sign the image and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          helm=$(tests/tool.sh helm)/helm
          cosign=$(tests/tool.sh cosign)/cosign
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
          "$helm" registry login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
          "$cosign" login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"

          buildah manifest push --all --digestfile "$RUNNER_TEMP/image" "localhost/multiroute:$VERSION" "docker://$IMAGE_REPOSITORY:$VERSION"
          "$cosign" sign --yes --recursive "$IMAGE_REPOSITORY@$(<"$RUNNER_TEMP/image")"

          "$helm" push "dist/aws-cloud-controller-manager-${VERSION#v}.tgz" "oci://$IMAGE_REPOSITORY/charts" 2>&1 | tee "$RUNNER_TEMP/chart"
          digest=$(sed -n 's/^Digest: //p' "$RUNNER_TEMP/chart")
          "$cosign" sign --yes "$IMAGE_REPOSITORY/charts/aws-cloud-controller-manager@$digest"

      - name: Publish the files
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          mapfile -t files < <(awk '{ print $2 }' SHA256SUMS)
          flags=(--verify-tag --generate-notes)
          if [[ $VERSION == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$VERSION" "${flags[@]}" SHA256SUMS SHA256SUMS.sigstore.json "${files[@]}"
