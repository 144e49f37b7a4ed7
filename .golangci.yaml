version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - exhaustive
    - gocritic
    - intrange
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        # These packages are meant to move into upstream's provider.
        portable:
          files: ["**/pkg/plan/*.go", "**/pkg/vpc/*.go", "**/pkg/podcidr/*.go", "**/pkg/routes/*.go", "!$test"]
          deny:
            - pkg: k8s.io/cloud-provider-aws
            - pkg: github.com/multiroute-ccm/multiroute/pkg/config
            - pkg: github.com/multiroute-ccm/multiroute/pkg/controller
    exhaustive:
      default-signifies-exhaustive: true
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
