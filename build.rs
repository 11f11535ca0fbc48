fn main() {
    // The scripts are embedded, and the compiler does not notice one being added.
    println!("cargo::rerun-if-changed=scripts");
}
