#!/bin/bash
# Breaks the protocol on purpose, in a copy, and expects the simulated storms to notice each time.
set -euo pipefail
cd "$(dirname "$0")/.."

copy=target/mutants
mkdir -p $copy
git ls-files -z | xargs -0 cp --parents --preserve=timestamps --target-directory=$copy
cd $copy

# The guarantee that must be reported broken, a file of the protocol, its text, and the faulty text.
mutant() {
    local guarantee=$1 file=sord/protocol/src/$2 sound=$3 faulty=$4 original verdict
    original=$(<"$file")
    [[ $original == *"$sound"* ]] || { echo "$file no longer has: $sound" && exit 1; }
    printf '%s\n' "${original/"$sound"/"$faulty"}" >"$file"
    verdict=$(cargo test --quiet --locked -p sord-sim --test pool every_guarantee 2>&1 || true)
    printf '%s\n' "$original" >"$file"
    grep --max-count=1 "^seed .*: $guarantee: " <<<"$verdict" ||
        { printf '%s\nno breach of %s was found with: %s\n' "$verdict" "$guarantee" "$faulty" && exit 1; }
}

# A job is acknowledged before it is on the disk.
mutant OneFinalState keeper/mod.rs 'self.hold(job, Some(Submitter::User(request)));' \
    'self.hold(job, Some(Submitter::User(request))); self.acknowledge(cx, id);'
# A job is tried once more than it may be.
mutant AtMostOnce keeper/recovery.rs '(self.spec.retries + self.recovery.resumed)' '(self.spec.retries + self.recovery.resumed + 1)'
# A laptop takes a job back from a steward that is only silent.
mutant AtMostOnce keeper/handover.rs 'self.follow_stewards(cx);' \
    'self.follow_stewards(cx);
    let is_stuck = |job: &&super::Job| job.phase == Phase::Queued && job.away().is_some_and(|it| it.silent.is_some());
    let stuck = self.jobs().find(is_stuck).map(|job| job.id);
    stuck.inspect(|id| self.take_back(cx, *id, true));'
# A superseded attempt's report is taken for the present one's.
mutant OneResult keeper/mod.rs 'placement.contact.id == node && placement.agreement.ticket() == ticket' \
    'placement.contact.id != node || placement.agreement.ticket() == ticket'
# Memory, and then GPUs, are handed out regardless of who has them.
mutant NoDoubleBooking plan/allot.rs 'self.memory <= capacity.memory' 'claim.memory <= capacity.memory'
mutant NoDoubleBooking plan/allot.rs 'claim.eligible_gpus & !self.gpus' 'claim.eligible_gpus'
# A folder is deleted before what its attempt used is in the ledger.
mutant TrueAccounts contractor/mod.rs 'self.forgetting.insert(' \
    'cx.emit(Output::Process(attempt, Process::Discard)); self.forgetting.insert('
# A batch whose node has failed is dealt again, though its tasks may have run.
mutant AtMostOnce keeper/array/gathering.rs 'batch.filter(|_| !self.is_in_doubt())' 'batch'
# A job that moves is given the checkpoint before its last.
mutant NoWorkLost keeper/moving.rs 'if let Some(checkpoint) = outcome.checkpoint {' \
    'if let Some(checkpoint) = outcome.checkpoint.filter(|_| job.recovery.kept.is_none()) {'
# Nobody asks after a lost job.
mutant NothingHeld keeper/mod.rs 'self.recall(cx);' 'self.next_recall = None;'
# A workflow's task starts while one that it follows is still out.
mutant InOrder workflow/course.rs 'Self::Serving(..) | Self::Succeeded' 'Self::Out | Self::Serving(..) | Self::Succeeded'
