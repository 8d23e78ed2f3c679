name: perfpar

on:
  push:
    branches: [main, master]
  pull_request:
    types: [opened, synchronize, reopened, labeled]
  workflow_dispatch:

permissions:
  contents: read

env:
  # perfpar is not on a package index: it comes from a git+https URL, best pinned to a commit.
  PERFPAR_SOURCE: ${{ vars.PERFPAR_SOURCE || '@SOURCE@' }}
  # Such as "[tokenizers]" or "[torch]", for the tokenizer and decoder suites.
  PERFPAR_EXTRAS: ""
  # The folder that holds asv.conf.json.
  PERFPAR_PROJECT: "@PROJECT@"
  # The branch that holds the results. The first run makes it.
  PERFPAR_HISTORY: perfpar-history
  # With this label, a maintainer accepts a pull request that the base's cases fail.
  PERFPAR_LABEL: perfpar-new-contract

defaults:
  run:
    shell: bash

jobs:
  measure:
    if: github.event_name != 'pull_request'
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install perfpar
        run: pip install "perfpar$PERFPAR_EXTRAS @ ${PERFPAR_SOURCE:?set this repository variable}"
      - name: Measure
        env:
          MACHINE: ${{ matrix.runner }}
        run: perfpar run --config "${PERFPAR_PROJECT:-.}" --machine "$MACHINE"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.runner }}
          path: "@RESULTS@"
          include-hidden-files: true

  # Only this job may write, so it installs nothing and runs none of the project's code.
  merge:
    needs: measure
    if: ${{ !cancelled() && github.event_name != 'pull_request' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          path: repo
      # Earlier workflows kept the history in the cache. It seeds the branch.
      - uses: actions/cache/restore@v4
        with:
          path: history
          key: perfpar-history-
          restore-keys: perfpar-history-
      - uses: actions/download-artifact@v4
        with:
          pattern: results-*
          path: handed-in
      # A concurrency group would cancel a merge that waits. So each pushes without force, and
      # starts again from the branch if another came first.
      - name: Merge
        run: |
          mkdir -p history handed-in
          # The cache may hold what failed builds printed, which a branch would keep for good.
          find history -name '*.perfpar' | while read -r file; do
            jq -c '.failures[] = "failed" | (.records[].verdict | select(.status == "ERROR"))
              |= (.message = (.cause // "failed"))' "$file" > cleaned && mv cleaned "$file"
          done
          cd repo
          git config user.name perfpar
          git config user.email perfpar@users.noreply.github.com
          for attempt in $(seq 20); do
            if git fetch --quiet --depth=1 origin "refs/heads/$PERFPAR_HISTORY"; then
              git checkout --quiet --force --detach FETCH_HEAD
            else
              git switch --quiet --orphan "first-$attempt"
              cp -R ../history/. .
            fi
            find ../handed-in -name benchmarks.json | while read -r index; do
              cp -R "$(dirname "$index")/." .
            done
            rm -f .lock report.html
            git add --all --force
            if git diff --cached --quiet; then exit 0; fi
            git commit --quiet --message "Add the results of $GITHUB_SHA [skip ci]"
            if git push --quiet origin "HEAD:refs/heads/$PERFPAR_HISTORY"; then exit 0; fi
            sleep $((RANDOM % attempt))
          done
          echo "::error::$PERFPAR_HISTORY cannot be pushed to. The results are in this run's artifacts."
          exit 1

  report:
    needs: merge
    if: ${{ !cancelled() && needs.merge.result == 'success' }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ env.PERFPAR_HISTORY }}
          path: history
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install perfpar
        run: pip install "perfpar[report] @ ${PERFPAR_SOURCE:?set this repository variable}"
      - name: List the changes
        run: |
          perfpar changes history
          perfpar report history --output history/report.html
      - uses: actions/upload-artifact@v4
        with:
          name: history
          path: history

  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install perfpar
        run: pip install "perfpar$PERFPAR_EXTRAS @ ${PERFPAR_SOURCE:?set this repository variable}"
      # A pull request could loosen its own reference. To accept a change of contract, add the
      # label. It counts for the run that adding it starts, so never for commits pushed later.
      - name: Compare by the base's cases
        env:
          ACCEPTED: ${{ github.event.action == 'labeled' && github.event.label.name == env.PERFPAR_LABEL }}
        run: |
          say() { printf '%s\n\n' "$*" | tee -a "$GITHUB_STEP_SUMMARY"; }
          if [ "$ACCEPTED" = true ]; then
            say "The label \`$PERFPAR_LABEL\` accepts this change of contract."
            exit 0
          fi
          base=$(mktemp -d)
          git worktree add --quiet --detach "$base" HEAD^1
          config="${PERFPAR_PROJECT:-.}/asv.conf.json"
          [ -f "$base/$config" ] || config+=c
          if [ ! -f "$base/$config" ]; then
            git diff --quiet --no-renames --diff-filter=D HEAD^1 HEAD -- '*asv.conf.json*' && exit 0
            say "The project has moved. To accept that, add the label \`$PERFPAR_LABEL\`."
            exit 1
          fi
          cases=$(dirname "$config")/$(python -I -c 'import json5, sys
          print(json5.loads(sys.stdin.read().lstrip("\ufeff")).get("benchmark_dir", "benchmarks"))' < "$base/$config")
          [ -d "$base/$cases" ] || exit 0
          git -C "$base" submodule --quiet update --init --recursive -- "$cases"
          [ -n "$(find -L "$base/$cases" -name '*.py' -size +0)" ] || exit 0
          # Cases that reach out of their folder may rest on any file.
          if cmp -s "$base/$config" "$config" && diff -rq -x .git "$base/$cases" "$cases" &&
            ! grep -RqE --include='*.py' 'ASV_CONF_DIR|sys\.path.*__file__|parents\[|parent\.parent|\.\./' "$cases"; then
            exit 0
          fi
          say "# By the base's cases"
          status=0
          perfpar compare "$(git rev-parse HEAD^1)" "$(git rev-parse HEAD)" --config "$base/$config" \
            --run --strict --format markdown >> "$GITHUB_STEP_SUMMARY" || status=$?
          if [ "$status" != 0 ]; then
            say "If the contract is meant to change, a maintainer adds the label \`$PERFPAR_LABEL\`."
          fi
          if [ "$status" = 1 ]; then
            echo "PERFPAR_FAILED_BY=$base/${PERFPAR_PROJECT:-.}" >> "$GITHUB_ENV"
          fi
          say "# By this pull request's cases"
          exit "$status"
      # HEAD is GitHub's trial merge, so its first parent is the base branch as it was merged. The
      # event's own base.sha can be older, and would blame the request for what landed since.
      - name: Compare
        if: ${{ !cancelled() }}
        run: >-
          perfpar compare HEAD^1 HEAD --config "${PERFPAR_PROJECT:-.}" --run --strict
          --format markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Install what draws the report
        if: ${{ !cancelled() }}
        run: pip install plotly
      - name: Report
        if: ${{ !cancelled() }}
        run: |
          history=$(mktemp -d)
          if git fetch --quiet origin "refs/heads/$PERFPAR_HISTORY"; then
            git archive FETCH_HEAD | tar -x -C "$history"
          fi
          perfpar report "${PERFPAR_FAILED_BY:-${PERFPAR_PROJECT:-.}}" "$history" --output report.html
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report.html
