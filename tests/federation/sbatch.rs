use crate::harness::Lab;

#[test]
fn a_batch_script_runs_on_an_ordinary_node_as_it_would_under_slurm() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("--cores 2");
    lab.write(
        "fit.sbatch",
        "#!/bin/sh\n#SBATCH -J fit --time=1:30 -c 2 --mem=200\n#SBATCH --array=1-3:2\n#SBATCH -p long\n\
         #SBATCH --output=logs/%x-%2a.out\ncd $SLURM_SUBMIT_DIR\n\
         echo $SLURM_ARRAY_TASK_ID $SLURM_CPUS_PER_TASK $1; echo $SLURM_ARRAY_JOB_ID >&2\n",
    );
    let job = a
        .sord("submit fit.sbatch --quick")
        .says(0, "fit.sbatch: line 4: `-p long` is not honoured");
    let job = job.trim();
    a.sord(&format!("wait {job}")).says(0, "");
    a.sord(&format!("fetch {job}")).says(0, "");
    assert_eq!(lab.read("logs/fit-03.out"), format!("3 2 --quick\n{job}\n"));
    let shown = a.job(job);
    assert_eq!(
        (&shown["name"], &shown["cores"], &shown["memory"]),
        (&"fit".into(), &2.0.into(), &(200 << 20).into())
    );

    lab.write("../outside.slurm", "#!/bin/sh\necho $SLURM_JOB_NAME");
    assert_eq!(a.sord("run ../outside.slurm").text(), "outside.slurm");
    lab.write(
        "again.sh",
        "#!/bin/sh\n#SBATCH -o log --open-mode=append\ncd . && false && srun true; echo once",
    );
    (0..2).for_each(|_| _ = a.sord("run again.sh").says(0, "line 3: `srun`"));
    assert_eq!(lab.read("log"), "once\nonce\n");
    lab.write("lost.sh", "#!/bin/sh\n#SBATCH -o /tmp/out\n");
    a.sord("submit lost.sh").says(2, "and be lost");
}
