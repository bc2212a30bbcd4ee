name: ctrlrun verify
description: Fails the job unless your agent's execution gate keeps its guarantees.
branding:
  icon: check-circle
  color: green

inputs:
  policy:
    description: The policy to grade on.
    default: ctrlrun.yaml
  gate:
    description: A gate file that describes the service to grade. `policy` and `install` are then not used.
    default: ""
  explore:
    description: How many generated histories to play too. Those that fail are uploaded as scripts.
    default: ""
  seed:
    description: Explore other histories than the usual ones.
    default: ""
  authority:
    description: A file of grants, if they are not in the policy.
    default: ""
  only:
    description: Grade only these guarantees or scenarios, separated by commas.
    default: ""
  catalogue:
    description: "`v7` grades G25 to G32 too."
    default: ""
  require:
    description: Fail unless these were graded, such as `G3,G4/*`.
    default: ""
  known-failures:
    description: A file of scenarios that are expected to fail.
    default: ""
  store-url:
    description: >-
      A Postgres URL in which scratch schemas can be created, or for a gate file a Redis URL. By
      default SQLite, or for a gate file a throwaway server.
    default: ""
  install:
    description: >-
      The Python package to install and grade, as pip requirements, one a line. Empty, with no
      `gate`, `python` or `driver`, grades the reference kernel, which says nothing about your own gate.
    default: ctrlrun
  python-version:
    description: The Python to set up for `install`.
    default: "3.11"
  python:
    description: >-
      An interpreter of your own whose `ctrlrun` package is graded. Nothing is installed in it unless
      you also change `install`.
    default: ""
  driver:
    description: The command of a driver to grade. `install` is then not used.
    default: ""
  binary:
    description: A build of this project's `ctrlrun` to use. By default it is built and cached.
    default: ""
  badge-path:
    description: Where to write the shields.io badge.
    default: verify-badge.json
  junit-label:
    description: >-
      Tells this run from others, in the names of the JUnit cases and of the artifact. By default
      there is none, or in a matrix the job's id and index.
    default: ""
  upload-artifact:
    description: Whether to upload the reports and the badge.
    default: "true"
  artifact-name:
    description: >-
      The name of that artifact. By default `ctrlrun-verify`, then the label if one is given, and in
      a matrix the job's id and index.
    default: ""

outputs:
  passed:
    description: How many guarantees passed.
    value: ${{ steps.verify.outputs.passed }}
  failed:
    description: How many failed.
    value: ${{ steps.verify.outputs.failed }}
  applicable:
    description: How many applied.
    value: ${{ steps.verify.outputs.applicable }}
  not-applicable:
    description: How many did not apply.
    value: ${{ steps.verify.outputs.not-applicable }}
  badge-message:
    description: The badge's text; empty if the run earned none.
    value: ${{ steps.verify.outputs.badge-message }}
  report-path:
    description: The JSON report; empty if there is none.
    value: ${{ steps.verify.outputs.report-path }}
  artifact-name:
    description: The name of the artifact.
    value: ${{ steps.names.outputs.artifact }}

# Inputs reach the shell as variables only: text that is pasted into a script runs as code.
runs:
  using: composite
  steps:
    - id: sources
      name: Identify this version
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        sum=$(find Cargo.* audit drivers harness kernel model postgres reports scenarios verify \
          -type f -exec git hash-object {} + | sort | git hash-object --stdin)
        echo "sum=$sum" >> "$GITHUB_OUTPUT"
        # A binary that was built against a newer glibc does not start on an older one. ImageOS alone
        # would not do: it is unset on a runner of your own, and says nothing of a job's container.
        system=$({ cat /etc/os-release; getconf GNU_LIBC_VERSION; } 2>/dev/null || true)
        echo "image=${ImageOS:-other}-$(git hash-object --stdin <<< "$system")" >> "$GITHUB_OUTPUT"

    - id: names
      name: Name the reports
      shell: bash
      env:
        ARTIFACT: ${{ inputs.artifact-name }}
        LABEL: ${{ inputs.junit-label }}
        JOB: ${{ github.job }}
        INDEX: ${{ strategy.job-index }}
        JOBS: ${{ strategy.job-total }}
      run: |
        place=
        [ "${JOBS:-1}" -le 1 ] || place=$JOB-$INDEX
        LABEL=${LABEL//[$'\r\n']/ }
        # These are the characters that an artifact's name may not hold.
        part=${LABEL//[\":<>|*?\\\/]/_}
        ARTIFACT=${ARTIFACT:-ctrlrun-verify${part:+-$part}${place:+-$place}}
        echo "artifact=${ARTIFACT//[$'\r\n']/ }" >> "$GITHUB_OUTPUT"
        echo "label=${LABEL:-$place}" >> "$GITHUB_OUTPUT"

    - if: inputs.binary == ''
      uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/ctrlrun-${{ steps.sources.outputs.sum }}
        key: ctrlrun-${{ runner.os }}-${{ runner.arch }}-${{ steps.sources.outputs.image }}-${{ steps.sources.outputs.sum }}

    - id: build
      name: Build ctrlrun
      shell: bash
      env:
        BINARY: ${{ inputs.binary }}
        SUM: ${{ steps.sources.outputs.sum }}
      run: |
        if [ -z "$BINARY" ]; then
          root="$RUNNER_TEMP/ctrlrun-$SUM"
          BINARY="$root/bin/ctrlrun"
          # From the action's own folder, so that the caller's rust-toolchain file does not apply.
          [ -x "$BINARY" ] || (cd "$GITHUB_ACTION_PATH" && cargo install --locked --path verify --root "$root")
        fi
        echo "binary=$BINARY" >> "$GITHUB_OUTPUT"

    - if: inputs.install != '' && inputs.python == '' && inputs.driver == '' && inputs.gate == ''
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}

    - id: package
      name: Install the package to grade
      shell: bash
      env:
        INSTALL: ${{ inputs.install }}
        PYTHON: ${{ inputs.python }}
        DRIVER: ${{ inputs.driver }}
        GATE: ${{ inputs.gate }}
      run: |
        if [ -n "$DRIVER$GATE" ] || { [ -n "$PYTHON" ] && [ "$INSTALL" = ctrlrun ]; }; then
          INSTALL=
        fi
        if [ -n "$INSTALL" ]; then
          PYTHON=${PYTHON:-$(command -v python)}
          printf '%s\n' "$INSTALL" > "$RUNNER_TEMP/ctrlrun-requirements.txt"
          "$PYTHON" -m pip install --requirement "$RUNNER_TEMP/ctrlrun-requirements.txt"
        fi
        echo "python=$PYTHON" >> "$GITHUB_OUTPUT"

    - id: verify
      name: Verify
      shell: bash
      env:
        BINARY: ${{ steps.build.outputs.binary }}
        PYTHON: ${{ steps.package.outputs.python }}
        DRIVER: ${{ inputs.driver }}
        GATE: ${{ inputs.gate }}
        POLICY: ${{ inputs.policy }}
        EXPLORE: ${{ inputs.explore }}
        SEED: ${{ inputs.seed }}
        LABEL: ${{ steps.names.outputs.label }}
        AUTHORITY: ${{ inputs.authority }}
        ONLY: ${{ inputs.only }}
        CATALOGUE: ${{ inputs.catalogue }}
        REQUIRE: ${{ inputs.require }}
        KNOWN_FAILURES: ${{ inputs.known-failures }}
        STORE_URL: ${{ inputs.store-url }}
        BADGE: ${{ inputs.badge-path }}
      run: |
        summary="$RUNNER_TEMP/ctrlrun-summary.md"
        # An earlier run's files must not speak for this one.
        rm -f -- verify-report.json verify-report.xml verify-report.html "$summary" "$BADGE"
        rm -f verify-counterexamples/*.yaml
        mkdir -p -- "$(dirname -- "$BADGE")"
        flags=(--json --junit=verify-report.xml --html=verify-report.html "--markdown=$summary")
        given() { [ -z "$2" ] || flags+=("--$1=$2"); }
        given python "$PYTHON"
        given driver "$DRIVER"
        given authority "$AUTHORITY"
        given only "$ONLY"
        given catalogue "$CATALOGUE"
        given require "$REQUIRE"
        given known-failures "$KNOWN_FAILURES"
        given store-url "$STORE_URL"
        given badge "$BADGE"
        given junit-label "$LABEL"
        given explore "$EXPLORE"
        given seed "$SEED"
        given counterexamples "${EXPLORE:+verify-counterexamples}"
        given gate "$GATE"
        [ -n "$GATE" ] || flags+=(-- "$POLICY")

        code=0
        "$BINARY" verify "${flags[@]}" > verify-report.json || code=$?

        if [ -s "$summary" ]; then
          cat "$summary" >> "$GITHUB_STEP_SUMMARY"
          count() { sed -n "/^  \"summary\"/,/^  }/s/^ *\"$1\": \([0-9]*\).*/\1/p" verify-report.json; }
          {
            for key in passed failed applicable not_applicable; do echo "${key/_/-}=$(count $key)"; done
            echo "report-path=verify-report.json"
            [ ! -f "$BADGE" ] || sed -n 's/^ *"message": "\(.*\)",$/badge-message=\1/p' < "$BADGE"
          } >> "$GITHUB_OUTPUT"
          echo "$(count passed) of $(count applicable) guarantees pass. The job summary has the report."
        else
          rm -f verify-report.json
          echo "ctrlrun verify ended with exit code $code and no report. The log has the cause." >> "$GITHUB_STEP_SUMMARY"
        fi
        exit "$code"

    - if: ${{ !cancelled() && inputs.upload-artifact == 'true' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ steps.names.outputs.artifact }}
        if-no-files-found: ignore
        path: |
          verify-report.json
          verify-report.xml
          verify-report.html
          verify-counterexamples
          ${{ inputs.badge-path }}
